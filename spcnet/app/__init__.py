"""The web app. Gradio handles uploads and controls, and the viewer in static/ renders the results."""
