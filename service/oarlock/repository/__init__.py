"""Where models come from: folders, the hub, and the private copies that workers load."""
