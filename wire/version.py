"""The versions that pyagent announces."""

VERSION = "0.3.0"
PROTOCOL = 950
GATORD_RELEASE = 972  # the gatord whose behaviour a plain client sees
EXTENSION = 1  # also the version of the capture format
