"""The text front end of speech synthesis: converts text, in pieces of any size, to phrases and pauses."""

from gateway.text.frontend.front_end import FrontEndOptions, TextFrontEnd
from gateway.text.frontend.pronunciations import Pronunciations

__all__ = ["FrontEndOptions", "Pronunciations", "TextFrontEnd"]
