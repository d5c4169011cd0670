"""What the Python suites share: a server under test, and files made without the server's code."""
