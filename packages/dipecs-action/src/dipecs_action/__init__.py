"""The executors of DiPECS: warm, keep and release."""
