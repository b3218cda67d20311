"""The one decoder: frames and notes in; blocks of columns and the facts about them out. It opens no file."""
