"""Where the shapes of a picture go. Pure; the templates make SVG of it."""
