"""completion."""

from muster.cli.options import Commands, Options, command, option


def register(commands: Commands) -> None:
    examples = """
        eval "$(muster completion bash)"
        muster completion fish > ~/.config/fish/completions/muster.fish
    """
    command(commands, "completion", completion, examples)


class CompletionOptions(Options):
    shell: str = option(choices=["bash", "zsh", "fish"], help="your shell")


def completion(options: CompletionOptions) -> None:
    """Print the code that makes a shell complete commands and options."""
    from argcomplete.shell_integration import shellcode

    print(shellcode(["muster"], shell=options.shell))
