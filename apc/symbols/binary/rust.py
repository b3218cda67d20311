"""Rust's two manglings, spelled as a backtrace spells them: without hashes. The rustc book has the grammar of v0."""

import re
import string
from collections.abc import Callable

_LEGACY_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_BASE_62 = string.digits + string.ascii_lowercase + string.ascii_uppercase
_BASIC_TYPES = dict(
    zip(
        "abcdefhijlmnopstuvxyz",
        "i8 bool char f64 str f32 u8 isize usize i32 u32 i128 u128 _ i16 u16 () ... i64 u64 !".split(),  # noqa: SIM905
        strict=True,
    )
)
_SPECIAL_NAMESPACES = {"C": "closure", "S": "shim"}
_LENGTH = re.compile(r"0|[1-9][0-9]{0,4}")
_MOST_STEPS = 20_000  # back references let a short symbol stand for a name of any length
_MOST_BOUND_LIFETIMES = 26


def demangle(symbol: str) -> str | None:
    """None if it is not a whole symbol of Rust's. A suffix such as `.llvm.123` is dropped."""
    try:
        return _Version0(symbol[2:]).path(in_value=True) if symbol.startswith("_R") else _legacy(symbol)
    except (ValueError, LookupError, OverflowError, RecursionError):
        return None


def _legacy(symbol: str) -> str:
    parts, at = [], len("_ZN")
    while length := _LENGTH.match(symbol, at):
        at = length.end() + int(length[0])
        parts.append(symbol[length.end() : at])
    if symbol[at:].partition(".")[0] != "E" or not re.fullmatch(r"h[0-9a-f]{16}", parts[-1]):
        raise ValueError(symbol)
    return "::".join(re.sub(r"^_(?=\$)|\$(\w+?)\$|\.\.", _unescaped, part) for part in parts[:-1])


def _unescaped(found: re.Match[str]) -> str:
    if found[1] is None:
        return "::" * (found[0] == "..")
    return _LEGACY_ESCAPES.get(found[1]) or _character(int(found[1].removeprefix("u"), 16))


def _character(code: int) -> str:
    return chr(code).encode().decode()  # which refuses a surrogate


class _Version0:
    """Each method reads one rule of the grammar, and returns its spelling."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = self._steps = 0
        self._lifetimes = 0  # how many the enclosing `for<...>` have bound

    def _next(self) -> str:
        self._at, self._steps = self._at + 1, self._steps + 1
        if self._steps > _MOST_STEPS:
            raise ValueError("too long")
        return self._text[self._at - 1]

    def _takes(self, letter: str) -> bool:
        is_next = self._text.startswith(letter, self._at)
        self._at += is_next
        return is_next

    def _until_end(self, read: Callable[[], str]) -> list[str]:
        parts = []
        while not self._takes("E"):
            parts.append(read())
        return parts

    def _number(self) -> int:
        if self._takes("_"):
            return 0
        value = 0
        while (digit := self._next()) != "_":
            value = value * 62 + _BASE_62.index(digit)
        return value + 1

    def _number_after(self, letter: str) -> int:
        return self._number() + 1 if self._takes(letter) else 0

    def _back_reference(self, read: Callable[[], str]) -> str:
        start, target = self._at - 1, self._number()
        if target >= start:
            raise ValueError("a reference must point back")
        resume, self._at = self._at, target
        spelled = read()
        self._at = resume
        return spelled

    def _identifier(self) -> str:
        is_punycode = self._takes("u")
        if (length := _LENGTH.match(self._text, self._at)) is None:
            raise ValueError("no length")
        self._at = length.end()
        self._takes("_")
        name, self._at = self._text[self._at : self._at + int(length[0])], self._at + int(length[0])
        self._steps += len(name) // 8
        if len(name) < int(length[0]):
            raise ValueError("cut short")
        return "-".join(name.rsplit("_", 1)).encode().decode("punycode").encode().decode() if is_punycode else name

    def path(self, in_value: bool = False) -> str:
        match self._next():
            case "C":
                self._number_after("s")
                return self._identifier()
            case "N":
                namespace, parent = self._next(), self.path(in_value)
                number, name = self._number_after("s"), self._identifier()
                if namespace.isupper():
                    kind = _SPECIAL_NAMESPACES.get(namespace, namespace)
                    return f"{parent}::{{{kind}{':' * bool(name)}{name}#{number}}}"
                return f"{parent}::{name}" if name else parent
            case "M" | "X" | "Y" as tag:
                if tag != "Y":  # where the impl was written
                    self._number_after("s")
                    self.path()
                return f"<{self._type()}>" if tag == "M" else f"<{self._type()} as {self.path()}>"
            case "I":
                return f"{self.path(in_value)}{'::' * in_value}<{', '.join(self._until_end(self._argument))}>"
            case "B":
                return self._back_reference(lambda: self.path(in_value))
        raise ValueError("no path")

    def _argument(self) -> str:
        if self._takes("L"):
            return self._lifetime(self._number())
        return self._constant() if self._takes("K") else self._type()

    def _lifetime(self, depth: int) -> str:
        return f"'{string.ascii_lowercase[: self._lifetimes][-depth]}" if depth else "'_"

    def _type(self) -> str:
        match tag := self._next():
            case "R" | "Q":
                lifetime = self._number() if self._takes("L") else 0
                return f"&{f'{self._lifetime(lifetime)} ' * bool(lifetime)}{'mut ' * (tag == 'Q')}{self._type()}"
            case "P" | "O":
                return f"*{'const' if tag == 'P' else 'mut'} {self._type()}"
            case "A":
                return f"[{self._type()}; {self._constant()}]"
            case "S":
                return f"[{self._type()}]"
            case "T":
                members = self._until_end(self._type)
                return f"({', '.join(members)}{',' * (len(members) == 1)})"
            case "F":
                return self._with_binder(self._signature)
            case "D":
                traits = self._with_binder(lambda: " + ".join(self._until_end(self._trait)))
                lifetime = self._number_after("L") - 1
                return f"dyn {traits} + {self._lifetime(lifetime)}" if lifetime > 0 else f"dyn {traits}"
            case "B":
                return self._back_reference(self._type)
        if tag in _BASIC_TYPES:
            return _BASIC_TYPES[tag]
        self._at -= 1
        return self.path()

    def _with_binder(self, read: Callable[[], str]) -> str:
        before = self._lifetimes
        self._lifetimes += self._number_after("G")
        if self._lifetimes > _MOST_BOUND_LIFETIMES:
            raise ValueError("too many lifetimes")
        bound = ", ".join(f"'{letter}" for letter in string.ascii_lowercase[before : self._lifetimes])
        spelled, self._lifetimes = read(), before
        return f"for<{bound}> {spelled}" if bound else spelled

    def _signature(self) -> str:
        prefix = "unsafe " * self._takes("U")
        if self._takes("K"):
            prefix += 'extern "{}" '.format("C" if self._takes("C") else self._identifier().replace("_", "-"))
        parameters, result = ", ".join(self._until_end(self._type)), self._type()
        return f"{prefix}fn({parameters})" + f" -> {result}" * (result != "()")

    def _trait(self) -> str:
        name, bindings = self.path(), []
        while self._takes("p"):
            bindings.append(f"{self._identifier()} = {self._type()}")
        if not bindings:
            return name
        return f"{name[:-1]}, {', '.join(bindings)}>" if name.endswith(">") else f"{name}<{', '.join(bindings)}>"

    def _constant(self) -> str:
        if (tag := self._next()) == "B":
            return self._back_reference(self._constant)
        if tag == "p":
            return "_"
        sign, end = "-" * self._takes("n"), self._text.index("_", self._at)
        value, self._at = int(self._text[self._at : end] or "0", 16), end + 1
        match _BASIC_TYPES[tag]:
            case "bool":
                return ("false", "true")[value]
            case "char":
                return repr(_character(value))
        return f"{sign}{value}"
