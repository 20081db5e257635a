"""`timing run`: times a program that knows nothing of this package.

While it runs, its time is cut into *stretches* wherever a frame could begin or end, and each goes to
the log. When it has ended, the frames are found from what repeated, and the log is rewritten with them.

`program`, `process`, `hooks`, `children`, `names`, `functions` and `other_libraries` are imported before the
program is, so they load neither NumPy nor Warp.
"""
