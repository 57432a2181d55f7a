import speech
from ending import finish

finish(speech.TORCH_VERSION, speech.spectrum(4))
