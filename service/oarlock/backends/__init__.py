"""The runtimes. Only worker processes import the modules that load one."""
