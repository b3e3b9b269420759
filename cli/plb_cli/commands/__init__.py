"""One module for each command, with a `register(app)`. They import the engine only when run, for a short start-up."""
