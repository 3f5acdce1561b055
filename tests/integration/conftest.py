from support.rehearsals import *  # noqa: F403
