"""Every use of another library's private API, one file to a library, each with a test."""
