"""Android as a source: a phone through adb, and the recordings that it leaves."""
