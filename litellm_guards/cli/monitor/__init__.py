"""The commands that tell what a proxy is doing or has done: `top`, `why`, `window` and `report`."""
