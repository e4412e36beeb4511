"""The first bytes by which a file of any kind shows that its content is not at hand as it is."""

# From RFC 1952.
GZIP_MAGIC = b"\x1f\x8b"
# What a clone holds in a large file's place until `git lfs pull`.
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
