"""A summary's references to Secrets, its credentials, and the environment variables that it becomes. No I/O."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tidewheel.claims.options import check_name
from tidewheel.claims.types import ClaimFailed
from tidewheel.objects.claim_outputs import with_references
from tidewheel.objects.errors import TidewheelError

_PREFIX = "CLAIM_"
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*")
# These choose which code runs, where it connects or whom it trusts, or are the shell's own.
_RESERVED = re.compile(
    r"""
    (LD|DYLD|GLIBC|MALLOC|LC|XDG|SSL|OPENSSL|SUDO|NPM_CONFIG|YARN|PIP|UV|CONDA|PYTEST|CARGO|GEM|BUNDLE|DOTNET|CORECLR
      |LUA|KUBERNETES|TIDEWHEEL|GIT_CONFIG|GIT_SSL|GIT_TRACE|SSH_ASKPASS|ANSIBLE)_.*
    | (PYTHON|PERL|RUBY|RUSTC|BASH|ZSH|HIST|LESS).*
    | .*(_PROXY|_CA_BUNDLE|_ASKPASS|PAGER|EDITOR)
    | (|CD|F|MAN|MAIL|NLS|LOC|CLASS|GO|C|MODULE_|NODE_|GCONV_|LIBRARY_|PKG_CONFIG_|GIT_EXEC_)PATH
    | (JAVA|JAVA_TOOL|JDK_JAVA|NODE|MAVEN|GRADLE)_(OPTIONS|OPTS|HOME)
    | GIT_(SSH|SSH_COMMAND|PROXY_COMMAND|EXTERNAL_DIFF|CONFIG|DIR|WORK_TREE|TEMPLATE_DIR)
    | GITHUB_(ENV|PATH|OUTPUT|STATE) | GO(FLAGS|PROXY|ROOT|ENV|TOOLCHAIN) | (MAKE|RUST|C|CXX|CPP|LD)FLAGS
    | HOME | USER | LOGNAME | SHELL | SHELLOPTS | SHLVL | ENV | IFS | PWD | OLDPWD | ZDOTDIR | GLOBIGNORE | TMOUT
    | PS[0-4] | RPS[12] | R?PROMPT[2-4]? | PROMPT_COMMAND | (READ)?NULLCMD | E?[UG]ID | PPID | OPTIND | S?RANDOM
    | SECONDS | LINENO | MAILCHECK | TERM | TERMINFO | TMP | TMPDIR | TEMP | LANG | TZ | VISUAL | BROWSER | DISPLAY
    | CC | CXX | MAKEFILES | HOSTALIASES | VIRTUAL_ENV | NODE_EXTRA_CA_CERTS | NODE_TLS_REJECT_UNAUTHORIZED
    | PATHEXT | COMSPEC | SYSTEM(ROOT|DRIVE) | WINDIR | PSMODULEPATH | USERPROFILE | HOME(DRIVE|PATH) | (LOCAL)?APPDATA
    | PROGRAM(DATA|FILES) | COR_(PROFILER.*|ENABLE_PROFILING)
    | SSH_AUTH_SOCK | SSLKEYLOGFILE | KUBECONFIG | OPERATOR_(DOMAIN|VERSION|NAMESPACE)
    """,
    re.VERBOSE,
)


class SecretKey(NamedTuple):
    """A summary's reference to one key of a Secret."""

    name: str
    key: str


def with_secrets(value: Any, read: Callable[[SecretKey], object]) -> Any:
    """A copy in which each reference is replaced by what `read` gives for it."""
    return with_references(value, lambda reference, path: read(_secret_key(reference, path)))


def secret_keys(summary: Mapping[str, Any]) -> list[SecretKey]:
    """All the references in a summary. Raises `ClaimFailed` for a malformed one."""
    found: list[SecretKey] = []
    with_secrets(summary, found.append)
    return found


def _secret_key(reference: Any, path: str) -> SecretKey:
    try:
        if not isinstance(reference, dict) or reference.keys() != {"name", "key"}:
            raise TidewheelError("It takes a name and a key, and nothing else: the Secret is in the claim's namespace.")
        check_name(reference["name"], "the name of a Secret", 253)
        if not isinstance(reference["key"], str):
            raise TidewheelError("Its key is not text.")
    except TidewheelError as error:
        raise ClaimFailed(f"The summary has a bad secretKeyRef at {path!r}. {error}", "BadSummary") from None
    return SecretKey(**reference)


def has_credentials(summary: Mapping[str, Any]) -> bool:
    """Whether the summary's `kubeconfig` is meant as a namespace and a token. Any other is an ordinary value."""
    found = summary.get("kubeconfig")
    return isinstance(found, Mapping) and found.keys() - {"token"} == {"namespace"}


def without_credentials(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The summary without the token, which belongs in the kubeconfig alone."""
    return {key: value for key, value in summary.items() if key != "kubeconfig" or not has_credentials(summary)}


def credentials_of(summary: Mapping[str, Any]) -> tuple[str, str]:
    """The token and the namespace of a resolved summary. Raises `ClaimFailed` if either is unusable."""
    # Without a kubeconfig, a command would work with the claimant's own credentials, in the claimant's namespace.
    token, namespace = summary["kubeconfig"].get("token"), summary["kubeconfig"]["namespace"]
    try:
        check_name(namespace, "a namespace")
        if not isinstance(token, str) or not token.strip():
            raise TidewheelError("It has no token.")
    except TidewheelError as error:
        raise ClaimFailed(f"The summary has a bad kubeconfig. {error}", "BadSummary") from None
    return token.strip(), namespace


def variables_of(summary: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """The summary as environment variables, and a warning for each value that does not get the expected name."""
    variables: dict[str, str] = {}
    warnings = []
    # A key that is a name already goes first, so that no derived name can take its place.
    for path, value in sorted(
        _leaves(without_credentials(summary), ()), key=lambda leaf: (not _is_name(*leaf), leaf[0])
    ):
        where, name = ".".join(path), _PREFIX + "_".join(map(_upper_snake_case, path))
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        if _is_name(path, value) and _RESERVED.fullmatch(where):
            warnings.append(f"A summary may not set {where}, so its value is in {name}.")
        elif _is_name(path, value):
            name = where
        if name in variables:
            warnings.append(f"The summary's {where!r} is in no variable, since another key has taken {name}.")
        elif "\0" in text:
            warnings.append(f"The summary's {where!r} is in no variable, since it holds a zero byte.")
        else:
            variables[name] = text
    return dict(sorted(variables.items())), warnings


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif value is not None:
        yield path, value


def _is_name(path: tuple[str, ...], value: Any) -> bool:
    return len(path) == 1 and not isinstance(value, list) and _VARIABLE.fullmatch(path[0]) is not None


def _upper_snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", key).upper()
