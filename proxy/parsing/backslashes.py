r"""Whether a string with a stray backslash has one sensible reading.

A stray backslash starts no escape, as in `\d`. It shows that the model forgot to double its
backslashes, so it is kept as one. The doubt is about the valid escapes in the same string:

    import re\nre.findall('\d', s)     in code they are meant, and \n is a line break
    C:\new\Work                        in a path, \n may as well be a separator and a letter
    \bword\s                           nobody means a backspace or a form feed

The last two cannot be settled, and a wrong guess would send a wrong call.
"""

import re

# `if x:\n    ...` begins like a drive, but is a line of code.
_FROM_A_DRIVE = re.compile(r"""(?:(?<!\w)|(?<=\\n))[A-Za-z]:(?!\\n[ \\])\\[^"'<>|*?:;&\n]*""")
_PATH_CHARACTERS = re.compile(r"[\w.~%$@ \\-]+")
_FOLDER_NAME = re.compile(r"[\w.$][\w.$-]")
_UNPRINTABLE = ("\\a", "\\b", "\\f", "\\v")


def is_in_doubt(written: str, escape: re.Pattern[str]) -> bool:
    """`written` is a string as the model wrote it, and `escape` matches the valid escapes."""
    backslashes = re.compile(rf"(?P<valid>{escape.pattern})|\\")
    if any(found[0] in _UNPRINTABLE for found in backslashes.finditer(written)):
        return True

    def has_both_sorts(path: re.Match[str], is_surely_a_path: bool) -> bool:
        sorts = {
            bool(found["valid"])
            for found in backslashes.finditer(written, *path.span())
            if found.end() < path.end() or found["valid"]  # not one that escapes a closing quote
            if is_surely_a_path or _joins_two_names(written, found.start())
        }
        return len(sorts) == 2

    return any(has_both_sorts(path, True) for path in _FROM_A_DRIVE.finditer(written)) or any(
        has_both_sorts(path, False) for path in _PATH_CHARACTERS.finditer(written)
    )


def _joins_two_names(written: str, at: int) -> bool:
    name_start = at + 2 if written.startswith("\\\\", at) else at + 1
    return written[at - 1] != " " and bool(_FOLDER_NAME.match(written, name_start))
