"""The families of responses that the average is made of. Each proposes `Component`s on a `Design`."""
