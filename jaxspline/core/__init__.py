"""The one engine. It has fixed shapes, reports trouble as a status, and sees no name, frame or string."""
