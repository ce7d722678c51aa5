"""`Policy`, the checks on what goes in and out, and one engine per runtime."""
