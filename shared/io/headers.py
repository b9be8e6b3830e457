"""The names of the HTTP headers that the protocol adds."""

VERSION_HEADER = "X-Dares-Version"
CATALOG_HEADER = "X-Dares-Catalog"
SHORTLIST_HEADER = "X-Dares-Shortlist"
SHARE_HEADER = "X-Dares-Share"
KEYHOLDER_HEADER = "X-Dares-Keyholder"
DOUBT_HEADER = "X-Dares-Doubtful-Date"
OWN_HEADERS = (
    VERSION_HEADER,
    CATALOG_HEADER,
    SHORTLIST_HEADER,
    SHARE_HEADER,
    KEYHOLDER_HEADER,
    DOUBT_HEADER,
)
