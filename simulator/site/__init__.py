"""A small synthetic news site, which embeds the browser client as a publisher would."""
