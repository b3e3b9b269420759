"""One reader for each kind of source. Readers find cells and leave their meaning to `cells`."""
