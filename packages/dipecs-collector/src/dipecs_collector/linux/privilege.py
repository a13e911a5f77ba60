"""How to get what a plain user's daemon lacks."""

INSTALL_SERVICE = "install the system service (`sudo dipecs service install`)"
