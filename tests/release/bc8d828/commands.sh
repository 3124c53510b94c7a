aliquot index photos.lance vector
aliquot evaluate photos.lance vector
aliquot sketch events.parquet
aliquot plugins
aliquot evaluate vectors.lance vector --target-recall 0.95 --plot recall.png
aliquot sample events.csv --size 10000 -o some.parquet
aliquot sketch january.parquet -o january.sketch
aliquot sketch january.sketch february.csv -q 0.5 -q 0.99 -o both.sketch
