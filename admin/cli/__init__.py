"""The `talent-sync` command. Commands import their work late, so that --help is quick."""
