"""`timing run`: times a program that knows nothing of this package.

While it runs, its time is cut into *stretches* wherever a frame could begin or end, and each goes to
the log. When it has ended, the frames are found from what repeated, and the log is rewritten with them.

Everything here but `finish` is imported before the program is, and so loads neither NumPy nor Warp.
"""
