"""The model provider."""

from narrows.adapters.model.provider import Provider
from narrows.app.kernel import Kernel


def start(kernel: Kernel) -> Provider:
    provider = Provider(kernel.point)
    kernel.closing.push_async_callback(provider.close)
    return provider
