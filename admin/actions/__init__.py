"""What an operator can ask and do, written once for the CLI, the API and the console."""
