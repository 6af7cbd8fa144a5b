"""The usual `format`s of a string, as patterns. An unknown format allows any string.

Where a standard has rare corners, the pattern errs on the side of allowing.
"""

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_MONTH_AND_DAY = (
    r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
)
_DATE = rf"(\d{{4}}-{_MONTH_AND_DAY}|{_LEAP_YEAR}-02-29)"
_HOUR_AND_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_HOUR_AND_MINUTE}:([0-5]\d|60)(\.\d{{1,12}})?([Zz]|[+-]{_HOUR_AND_MINUTE})"
_PERIOD = r"(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)"
_SECONDS = r"\d+(\.\d+)?S"
_SPAN = rf"T(\d+H(\d+M)?({_SECONDS})?|\d+M({_SECONDS})?|{_SECONDS})"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"
_LAST_GROUPS = rf"({_GROUP}|\d{{1,3}}(\.\d{{1,3}}){{3}})"
_IPV6 = (
    rf"({_GROUP}:){{7}}{_GROUP}|({_GROUP}:){{6}}{_IPV4}"
    rf"|({_GROUP}(:{_GROUP}){{0,6}})?::(({_GROUP}:)*{_LAST_GROUPS})?"
)
_LABEL = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_IN_AN_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]"
_ATOM = f"{_IN_AN_ATOM}+"
_URI_TEXT = rf"([\w.~:/?#\[\]@!$&'()*+,;=\u00a1-\U0010ffff-]|%{_HEX}{_HEX})*"
_URI = rf"[a-zA-Z][a-zA-Z0-9+.-]*:{_URI_TEXT}"
_POINTER = "(/([^~]|~[01])*)?"

_WHOLE = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P({_PERIOD}({_SPAN})?|{_SPAN}|\d+W)",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "hostname": rf"{_HOST}\.?",
    "email": rf'({_ATOM}(\.{_ATOM})*|"([^"\\]|\\.)*")@({_HOST}|\[[\w:.]+\])',
    "idn-email": ".+@.+",
    "uri": _URI,
    "iri": _URI,
    "uri-reference": _URI_TEXT,
    "iri-reference": _URI_TEXT,
    "uri-template": r"([^{}]|\{[^{}]+\})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
}
# A grammar asks for more at the start of some values, where a model can still be turned. Any word
# could be a URI's scheme, so `www.example.com` would be allowed, and then wait for a colon.
_SCHEME = (
    "https?|HTTPS?|wss?|s?ftps?|file|mailto|tel|sms|urn|data|blob|about|geo|magnet|tag|did|doi|cid"
    "|git|svn|ssh|s3a?|gs|az|abfss?|hdfs|oci|docker|ipfs|smb|nfs|ldaps?|imaps?|smtps?|rtsps?|rtmps?"
    "|sips?|xmpp|ircs?|mqtts?|amqps?|nats|kafka|grpcs?|tcp|udp|unix|socks[45]h?|jdbc|postgres(ql)?"
    "|mysql|mariadb|mssql|sqlite|mongodb|rediss?|neo4j|bolt|arn|otpauth|webcal|vscode|chrome"
    "|resource|mcp|ui"
)
_KNOWN_URI = rf"({_SCHEME})(\+(https?|ssh|srv|s|psycopg2?|asyncpg|pymysql))?:{_URI_TEXT}"
_WRITTEN = _WHOLE | {
    "uri": _KNOWN_URI,
    "iri": _KNOWN_URI,
    # A name of at most 64 characters, with no quotes, leaves `@` as the likely way on.
    "email": rf"{_IN_AN_ATOM}({_IN_AN_ATOM}|\.){{0,63}}@({_HOST}|\[[\da-fA-FIPv:.]{{1,64}}\])",
}
FORMATS = {name: f"^({pattern})$" for name, pattern in _WHOLE.items()}
WRITTEN_FORMATS = {name: f"^({pattern})$" for name, pattern in _WRITTEN.items()}
