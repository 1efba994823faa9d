from narrows.wire.secure import is_secure


def test_a_secret_goes_only_over_tls_or_to_this_machine():
    assert all(map(is_secure, ["https://a.example", "http://localhost:1", "http://[::1]/"]))
    unsafe = ["http://a.example", "http://192.0.2.1", "ftp://localhost", "a.example"]
    disguised = ["https://me@a.example", "https://:pw@a.example", " https://a.example"]
    assert not any(map(is_secure, unsafe + disguised))
