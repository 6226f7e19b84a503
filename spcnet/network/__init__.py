"""The layers, one module for each. They take tensors, and depend on no file or polygon format.

`network` joins the body (`unet`, made of `rae`, `ffa` and `aspp`) to the `heads` and the `refiner`.
`scale` is a separate network that estimates the zoom.
"""
