"""Where the subject's parts are: skeletons, poses, and the networks that read and find them."""
