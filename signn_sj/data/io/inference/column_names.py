"""Conventional column names, compared without letter case, spaces or punctuation."""

import re

_NODE = ("node", "id", "nodeid", "vertex", "name", "user", "userid", "item", "itemid", "person")
_SOURCE = ("src", "source", "from", "u", "node1", "sender", "caller", "user")
_TARGET = (
    "dst", "target", "to", "v", "node2", "receiver", "callee", "item", "dest", "destination",
    "recipient",
)  # fmt: skip


def _add_id_suffixes(stems: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(stem + suffix for stem in stems for suffix in ("", "id", "node", "nodeid"))


ROLE_NAMES = {
    "src": _add_id_suffixes(_SOURCE),
    "dst": _add_id_suffixes(_TARGET),
    "time": (
        "time", "timestamp", "date", "datetime", "t", "ts", "when", "year", "month", "week", "day",
        "snapshot", "step", "timestep", "start", "starttime", "startdate", "createdat",
    ),
    "end": ("end", "endtime", "enddate", "until"),
    "weight": ("weight", "edgeweight"),
    "edge_type": ("edgetype", "etype", "relation"),
    "edge_label": ("edgelabel", "edgeclass"),
    "edge_sign": ("edgesign",),
    "src_type": ("srctype", "sourcetype"),
    "dst_type": ("dsttype", "targettype"),
    "node": _NODE,
    "label": ("label", "class", "category", "group", "y"),
    "node_type": ("nodetype", "ntype"),
    "part": ("part", "split", "set", "fold"),
}  # fmt: skip


# Endpoint names that are meaningful only as a pair.
_PAIRS = (
    ("u", "i"), ("i", "j"), ("head", "tail"), ("subject", "object"), ("origin", "destination"),
    ("actor", "recipient"), ("rater", "ratee"), ("follower", "followee"), ("payer", "payee"),
    ("citing", "cited"), ("lender", "borrower"), ("buyer", "seller"), ("parent", "child"),
    ("user", "friend"), ("ego", "alter"),
)  # fmt: skip
# Affixes that distinguish two columns of one node type: from_account and to_account.
_MARKERS = (
    ("from", "to"), ("src", "dst"), ("source", "target"), ("source", "destination"),
    ("origin", "destination"), ("orig", "dest"), ("start", "end"), ("sender", "receiver"),
    ("1", "2"), ("a", "b"),
)  # fmt: skip
# Endpoint names that imply the same node type as the other endpoint.
PEER_NAMES = frozenset((
    "friend", "follower", "followed", "following", "followee", "contact", "referrer", "manager",
    "counterparty", "opponent", "partner", "peer", "neighbor", "neighbour", "reference", "citation",
    "winner", "loser", "home", "away", "parent", "child", "coauthor", "recipient", "receiver",
    "sender", "caller", "callee", "mention", "mentioned",
))  # fmt: skip
# Node type names. Two types of people may denote the same nodes.
PERSON_TYPES = frozenset((
    "user", "customer", "client", "member", "visitor", "student", "reviewer", "author", "player",
    "person", "patient", "employee", "listener", "viewer", "reader", "shopper", "editor", "investor",
))  # fmt: skip
OBJECT_TYPES = frozenset((
    "item", "product", "movie", "film", "book", "song", "track", "artist", "album", "page", "article",
    "paper", "video", "game", "app", "business", "merchant", "store", "shop", "restaurant", "venue",
    "location", "hotel", "course", "genre", "subreddit", "forum", "topic", "tag", "token", "repo",
    "repository", "project", "company", "drug", "recipe", "anime", "post", "ad", "asin", "isbn", "sku",
    "gene", "disease",
))  # fmt: skip


_TYPE_NAMES = PERSON_TYPES | OBJECT_TYPES


def normalize_name(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())


def _strip_type_suffix(name: str) -> str:
    return normalize_name(re.sub(r":(token|float)$", "", name))  # RecBole adds each column's type.


def get_stem(name: str) -> str:
    """The entity that a column identifies: "user" for userId, user_name and Users."""
    if expansion := {"uid": "user", "iid": "item"}.get(_strip_type_suffix(name)):
        return expansion
    word = re.sub(r"(?<=..)(ids?|idx|name|address|key|no|number)$", "", _strip_type_suffix(name))
    return word[:-1] if word[-1:] == "s" and word[:-1] in _TYPE_NAMES else word


def is_id_name(name: str) -> bool:
    return bool(re.search(r"[\W_][iI][dD]$|[a-z]I[dD]$|^[a-z]id$", name)) or (
        _strip_type_suffix(name).endswith("id") and is_type_name(name)
    )


def is_type_name(name: str) -> bool:
    return get_stem(name) in _TYPE_NAMES


def is_endpoint_name(name: str) -> bool:
    """Whether `name` is a likely name for an endpoint column."""
    word = get_stem(name)
    return is_type_name(name) or (len(word) > 1 and any(word in pair for pair in _PAIRS))


def are_endpoint_names(source: str, target: str) -> bool:
    """Whether two names denote a source and a target of one node type."""
    source_stem, target_stem = get_stem(source), get_stem(target)
    if (source_stem, target_stem) in _PAIRS:
        return True
    a, b = _strip_type_suffix(source), _strip_type_suffix(target)
    if a in ROLE_NAMES["src"] and b in ROLE_NAMES["dst"]:
        return not (is_type_name(source) or is_type_name(target))
    for x, y in _MARKERS:
        for strip in (str.removeprefix, str.removesuffix):
            base = strip(a, x)
            if len(base) > 1 and base == strip(b, y) and base not in (a, b):
                return True
        if source_stem[-1:] == x and target_stem[-1:] == y and len(source_stem) > 2:
            return source_stem[:-1] == target_stem[:-1]  # user1_id and user2_id
    return False


def are_two_type_names(source: str, target: str) -> bool:
    """Whether two names certainly denote two node types."""
    stems = {get_stem(source), get_stem(target)}
    return len(stems) == 2 and stems <= _TYPE_NAMES and not stems <= PERSON_TYPES
