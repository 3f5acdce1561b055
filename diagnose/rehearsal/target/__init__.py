"""Judges what a stand-in replaced as the installed libraries would on the target, and notes their objections."""
