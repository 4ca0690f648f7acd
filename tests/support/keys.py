"""Keys and signatures, made with the real programs."""

from muster.sources import tools
from muster.sources.programs import fetch_programs
from tests.support.git import run


def program(name, version):
    return (
        fetch_programs(f"{name}-{version}", [f"{name}=={version}"], [name], title=name, fix="try again")
        / name
    )


def age_key(path):
    """Writes a secret key there, and returns its recipient."""
    keygen = program("age", "1.3.1").with_name("age-keygen")
    run(keygen, "-o", path)
    return run(keygen, "-y", path)


def encrypted(text, recipient, format="yaml"):
    types = f"--input-type={format}", f"--output-type={format}"
    return (
        run(
            tools.pinned("sops"), "encrypt", f"--age={recipient}", *types, "--filename-override=x", stdin=text
        )
        + "\n"
    )


def pgp_key(home):
    """Makes a home for gpg with one key, and returns the public key. Call `end_pgp` afterwards."""
    home.mkdir(mode=0o700)
    gpg = tools.installed("gpg"), "--batch", f"--homedir={home}"
    run(*gpg, "--passphrase=", "--quick-generate-key", "Test Author <author@example.com>", "rsa2048", "sign")
    return run(*gpg, "--armor", "--export")


def end_pgp(home):
    run(tools.installed("gpg").with_name("gpgconf"), f"--homedir={home}", "--kill", "all")
