peerdma(1) "peerdma @VERSION@"

; SPDX-License-Identifier: MIT
; man/generate fills in the commands and their options from --help.

# NAME

peerdma - stream frames between PCIe devices and GPU memory

# SYNOPSIS

*peerdma* _COMMAND_ [_OPTION_]...

*peerdma* [_COMMAND_] *--help*

*peerdma --version*

# DESCRIPTION

*peerdma* checks a machine, brings up a card, records or plays its frames, and
shows what each stream is doing. It is built on the library that *peerdma*(7)
describes.

# COMMANDS

@COMMANDS@

# EXIT STATUS

0 on success, 1 after a failure, and 2 after a wrong argument.

*peerdma capture* and *peerdma play* exit with 0 only if the result is
complete. They exit with 1 after, for example, a frame that was cut off, a failed
write, or fewer frames than *--frames* asked for.

*peerdma doctor* exits with 1 if a check failed. With *--strict*, it does so
after a check whose status is _warning_ or _unknown_ too.

# EXAMPLES

Check the software source, which needs no card, GPU, module or privilege:

```
peerdma capture soft --frames 10 --frame-size 1M --memory host --verify
```

Check the machine and a card, then have the card write GPU memory and check the
bytes:

```
peerdma doctor xdma0 --transfer
```

Capture a card's frames into GPU memory, and keep the first as a picture:

```
peerdma capture xdma0 -n 100 -s 1920x1080x2 --picture frame.png
```

# SEE ALSO

*peerdma*(7)

The manual's page _command.md_ has the forms of a size and the keys of the JSON
reports, _doctor.md_ lists the checks, and _troubleshooting.md_ explains the
error messages.
