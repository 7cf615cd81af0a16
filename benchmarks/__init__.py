"""The measurements behind the docs. ``harness`` gives the convention that each module follows."""
