"""How the command line shows this extension's results."""
