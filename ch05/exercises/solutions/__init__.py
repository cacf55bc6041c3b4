"""One answer to each exercise. Try it yourself first."""
