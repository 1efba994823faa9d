"""Where a secret may travel: over TLS, or to this machine."""

from ipaddress import ip_address

from ada_url import URL


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def is_secure(url: str) -> bool:
    """Whether a secret may be sent there. A name before an @ could pass for the host."""
    try:
        parsed = URL(url)
    except ValueError:
        return False
    local = parsed.protocol == "http:" and is_loopback(parsed.hostname)
    plain = not (parsed.username or parsed.password) and url == url.strip()
    return plain and (local or parsed.protocol == "https:")
