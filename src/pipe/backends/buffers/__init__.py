"""All that devices whose memory is buffers have in common, written once above their drivers."""
