"""completion."""

from muster.cli.options import Commands, LegacyOptions, command


def register(commands: Commands) -> None:
    examples = """
        eval "$(muster completion bash)"
        muster completion fish > ~/.config/fish/completions/muster.fish
    """
    parser = command(commands, "completion", completion, examples)
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="your shell")


def completion(options: LegacyOptions) -> None:
    """Print the code that makes a shell complete commands and options."""
    from argcomplete.shell_integration import shellcode

    print(shellcode(["muster"], shell=options.shell))
