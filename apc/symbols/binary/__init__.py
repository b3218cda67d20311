"""What ELF files say of their code. Nothing here knows of captures, or of where files are kept."""
