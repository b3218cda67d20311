"""The one decoder: frames in, a timeline out."""
