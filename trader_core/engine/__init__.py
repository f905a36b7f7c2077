"""The daily loop, and the commands that choose its parts."""
