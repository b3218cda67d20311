"""Calls of native functions, through uprobes: `--region`, and the native runtimes of `--models`. See docs/probes.md."""
