"""`foldwise report`: one offline HTML page on the data, the models and the blend. It fits no model of the user's."""
