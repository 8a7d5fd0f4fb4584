"""What keeps a gang off nodes that it would fit on: holds, maintenance and spares."""
