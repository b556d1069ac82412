% Calls an installed SMAUG on tracks.mat, in the current folder, and leaves result.mat there.
pkg load statistics
job = load('tracks.mat');
addpath(job.peer);
rand('state', job.seed);
randn('state', job.seed);
randg('state', job.seed);

% Functions of MATLAB's toolboxes that Octave lacks, as far as this call needs them.
function padded = padarray(matrix, extra, ~, ~)
  padded = resize(matrix, size(matrix) + extra);
end
function average = nanmean(values)
  present = ~isnan(values);
  values(~present) = 0;
  average = sum(values) ./ sum(present);
end
function draws = gamrnd(shape, scale)  % Octave's own gives NaN at shape 0
  draws = randg(shape) .* scale;
  draws(shape == 0) = 0;
end

trfile = job.table;
save('-v7', 'input_fits_tracks.mat', 'trfile');
out = SMAUG('TrackFileLoc', pwd, 'ImgNPP', 1000, 'ImgIntTime', job.frame_interval, ...
  'MaxIter', job.sweeps + 1, 'YesPlot', 0, 'YesMatfile', 0);
save('-v7', 'result.mat', 'out');
