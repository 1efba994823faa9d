"""The guarded view of writable folders (I0).

A sandbox writes to a view, never to the real folder. Ordinary changes cross over within moments.
Whatever the host's git, editor, shell or agent client would run is held for `narrows review`.
"""

from narrows.sandbox.workspace.workspace import Workspace, recover, state_dir

__all__ = ["Workspace", "recover", "state_dir"]
