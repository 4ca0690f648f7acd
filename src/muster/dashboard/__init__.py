"""The web page and its server. Pages are drawn here, as trees of elements that the browser keeps up to date."""
