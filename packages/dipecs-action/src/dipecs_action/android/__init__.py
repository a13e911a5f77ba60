"""Actions on a phone: through its adb shell, or through the original's collector app."""
